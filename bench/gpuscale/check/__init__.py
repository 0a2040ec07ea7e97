"""`gpuscale check`: holds the GPU measurements against this machine's hardware."""
