"""One module for each group of pages. A request with `part` gets a piece of a page."""
