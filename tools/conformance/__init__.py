"""ExecuTorch's operator suite through Stagewise: `python -m stagewise.tools.conformance`."""
