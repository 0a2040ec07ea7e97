"""Raw tables in; intervals, findings, causes and forecasts out. No input or output."""
