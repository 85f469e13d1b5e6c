"""The words of the prompt that a reader of answers looks for."""

NEXT_TERM = {"en": "Next term:", "zh": "下一术语:"}
"""It opens each term. It is not a plain "Term:", which chat models repeat before they answer."""

ANSWER = {"en": "Answer:", "zh": "回答:"}

TREE = {
    "quintuple": {"en": "Quintuples:", "zh": "五元组:"},
    "kdml": {"en": "KDML:", "zh": "KDML:"},
    "list": {"en": "List:", "zh": "列表:"},
    "json": {"en": "JSON:", "zh": "JSON:"},
}
"""The name of the last reasoning step, which is the tree itself."""
