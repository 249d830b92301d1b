"""flask --app flask_app run"""

from flask import Flask, request
from seam import GREETER

from dsh_core.sync import SyncTree

tree = SyncTree.open("app.yml", watch=True)
app = Flask(__name__)
app.wsgi_app = tree.wsgi(app.wsgi_app)


@app.get("/hello/<name>")
def hello(name):
    gen = request.environ["dsh.generation"]
    return {"text": gen[GREETER].greet(name)}
