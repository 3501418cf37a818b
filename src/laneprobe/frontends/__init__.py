"""A frontend attaches to the program, sees each kernel launched, applies the filters and hands it to an engine."""
