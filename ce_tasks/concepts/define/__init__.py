"""Can a model say what a word now means?"""
