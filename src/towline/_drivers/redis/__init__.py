"""Reaching Redis: from a URL (`connect`), over one connection (`wire`), through failovers (`session`), in a MULTI."""
