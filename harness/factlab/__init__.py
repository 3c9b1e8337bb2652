"""The science behind the bundled claims: bounds, codes, fact injection and memories."""
