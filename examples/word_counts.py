"""Something to profile: counts the words in a folder of Python files, and stores the counts.

pydwfl record -o flame.svg -- python examples/word_counts.py
"""

import re
import sqlite3
import zlib
from collections import Counter
from pathlib import Path


def count_words(text):
    return Counter(word.lower() for word in re.findall(r"\w+", text))


def store(database, name, text):
    database.execute("insert into files values (?, ?)", (name, zlib.compress(text.encode(), 3)))
    database.executemany("insert into words values (?, ?)", count_words(text).items())


def commonest(database):
    return database.execute("select word from words group by word order by sum(n) desc limit 5").fetchall()


def main():
    database = sqlite3.connect(":memory:")
    database.executescript("create table files (name, text); create table words (word, n)")
    for path in sorted(Path(re.__file__).parent.parent.glob("*.py")) * 10:
        store(database, path.name, path.read_text("utf-8"))
    print(*(word for (word,) in commonest(database)))


if __name__ == "__main__":
    main()
