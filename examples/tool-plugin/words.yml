- id: words
  name: word-count
  config:
    ignore: [a, the]
