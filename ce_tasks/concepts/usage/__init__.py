"""Would a model use a word in its new sense, and does text after the word still go on as it did?"""
