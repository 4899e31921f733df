"""The benchmark. To add a row, write a function in rows.py and mark it with @row."""
