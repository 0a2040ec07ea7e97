"""Options or an experiment file in; a study and the order of its runs out."""
