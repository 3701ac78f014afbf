"""The plain data that rooms hand on and store. Light to import."""
