# basic, while a second profile places these pods by a hook that takes 200 ms. The contender berth has no such profile.
nodes: 5000
hooked: 2000
running: {count: 10000}
backlog: {count: 5000}
