"""The only code that reads or writes a results folder, or a table to import."""
