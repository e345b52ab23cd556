"""Tool schemas in; names, source, signatures and descriptions out. No I/O."""
