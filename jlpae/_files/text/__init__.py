"""Making sense of cells of text: headers, numbers, and rows that are no data."""
