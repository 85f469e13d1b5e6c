"""Does a model know a word's new sense? After Zhang and Ji's ConceptEnrich."""
