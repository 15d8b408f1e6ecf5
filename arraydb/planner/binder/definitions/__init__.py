"""A model's definition: how it was made, as JSON data in its record, so that REFRESH MODEL can make it again.

`recording.py` and `queries.py` write a definition, `../refresh.py` binds it again, and `reads.py` tells whether its
sources have changed.
A definition is `{"term": term, "reads": [...]}`, or `{"obstacle": text}` for a model that cannot be made again.

| Term | Meaning |
|---|---|
| `{"query": text, "parameters": [[key, term], ...]}` | A query as it was typed, and the values that went with it |
| `{"operator": name, "arguments": [...], "options": {...}}` | A call of one of the Python functions |
| `{"stored": name}` | The latest version of an array |
| Anything else | A value; see `values.py` |

A record may come from a client or a file. So binding a definition opens no file, and runs nothing but queries.
"""
