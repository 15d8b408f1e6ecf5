"""Sources and views of chunked arrays, and copying between them."""
