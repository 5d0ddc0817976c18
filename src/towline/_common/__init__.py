"""What every layer uses: errors, time, users' text, and the JSON and hashes that Towline stores. No I/O."""
