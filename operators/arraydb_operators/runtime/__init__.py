"""What a running statement works with: threads, devices, scratch memory, progress and cancellation."""
