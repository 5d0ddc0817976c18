"""What an application defines: tasks, calls, registries, retries, flow rules, schedules and middleware. No I/O."""
