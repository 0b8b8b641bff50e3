"""Reading data files, and saving and loading results."""
