"""What every stage needs to read and rewrite a graph."""
