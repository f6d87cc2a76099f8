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
      # This variable is passed to the container if it is set in the shell that runs compose.
      - MAYHOLD_REQUIREPASS
    volumes:
      - data:/data
      - ./mayhold.conf:/etc/mayhold.conf:ro
    restart: unless-stopped

volumes:
  data:
