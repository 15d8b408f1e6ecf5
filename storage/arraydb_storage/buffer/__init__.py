"""The buffer pool, which keeps cached pages and working memory within the memory limit."""
