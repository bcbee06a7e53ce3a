"""Making sense of cells of text: separators, headers, numbers, and rows that are no data."""
