"""Users' tables and arrays: reading them as people save them, and writing results."""
