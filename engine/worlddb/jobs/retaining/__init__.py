"""What retention asks before it erases: what is old, what has ended or only repeats, and what is still needed."""
