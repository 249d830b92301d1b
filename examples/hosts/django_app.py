"""python django_app.py runserver --noreload"""

from django.conf import settings
from django.core.management import execute_from_command_line
from django.http import JsonResponse
from django.urls import path
from seam import GREETER

from dsh_core.sync import SyncTree

settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["127.0.0.1", "localhost"], SECRET_KEY="an example")
tree = SyncTree.open("app.yml", watch=True)


def hello(request, name):
    with tree.lease() as gen:
        return JsonResponse({"text": gen[GREETER].greet(name)})


urlpatterns = [path("hello/<name>", hello)]

if __name__ == "__main__":
    execute_from_command_line()
