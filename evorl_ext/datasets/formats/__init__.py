"""One module for each format of named arrays. Each turns a file into a `Log`. Tables are read in `tables/`."""
