# docker compose -f docker/compose.yaml up --build
services:
  mayhold:
    build: ..
    image: mayhold
    command: /etc/mayhold.conf
    ports:
      # Only this machine can connect. Set a password before you publish the port more widely.
      - "127.0.0.1:${MAYHOLD_PUBLISHED_PORT:-6379}:6379"
    environment:
      # Passed on if it is set where you run compose.
      - MAYHOLD_REQUIREPASS
    volumes:
      - data:/data
      - ./mayhold.conf:/etc/mayhold.conf:ro
    restart: unless-stopped

volumes:
  data:
