"""Road extraction from aerial scenes, after Jeff Wen (2018)."""
