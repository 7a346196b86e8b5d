"""Root cause analysis: why parts fail a test."""
