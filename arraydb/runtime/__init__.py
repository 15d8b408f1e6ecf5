"""What a connection needs to run any work: its settings, buffer pool, statement lock and progress bar."""
