"""One module a format. Each turns a file into a `Log`."""
