"""The benchmark. To add a row, write a function that yields figures and mark it with @row."""
