"""Does a model draw the right cause or effect from a sentence with a new dictionary term? On NewTerm."""
