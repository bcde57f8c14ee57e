import re


def words(text):
    """Lower case, without punctuation."""
    return " ".join(re.findall(r"[\w']+", text.lower()))


def edits(a, b):
    """The Levenshtein distance between two sequences."""
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        diagonal, row[0] = row[0], i
        for j, y in enumerate(b, 1):
            diagonal, row[j] = row[j], min(row[j] + 1, row[j - 1] + 1, diagonal + (x != y))
    return row[-1]


def word_error_rate(reference, hypothesis):
    expected = words(reference).split()
    return edits(expected, words(hypothesis).split()) / len(expected)
