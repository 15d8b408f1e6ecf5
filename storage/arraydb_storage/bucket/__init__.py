"""Reading and writing objects by their URLs, in a bucket or on a web server, through fsspec."""
