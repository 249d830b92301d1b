- id: server
  name: ./server.py
  config: {port: !env [PORT, 8080]}
- id: hello
  name: ./hello.py
  config: {greeting: Hello}
