/*
 * stream.c
 *	  A connection's bytes, over a Unix socket, TCP or TLS.
 *
 * Sockets block: under load they are read only when epoll says so, and no
 * request is large enough to wait for its own reply.
 */
#include "stream.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

/* The address is a socket's path, or a port on 127.0.0.1. */
void
stream_open(Stream *stream, const char *address)
{
	bool local = address[0] == '/';
	int fd = socket(local ? AF_UNIX : AF_INET, SOCK_STREAM, 0);
	int result;

	if (local)
	{
		struct sockaddr_un peer = {.sun_family = AF_UNIX};

		snprintf(peer.sun_path, sizeof(peer.sun_path), "%s", address);
		result = connect(fd, (struct sockaddr *) &peer, sizeof(peer));
	}
	else
	{
		struct sockaddr_in peer = {AF_INET, htons(atoi(address)), {htonl(INADDR_LOOPBACK)}, {0}};
		int on = 1;

		setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
		result = connect(fd, (struct sockaddr *) &peer, sizeof(peer));
	}
	if (result != 0)
		die("could not connect to %s: %s", address, strerror(errno));
	*stream = (Stream){fd, NULL};
}

/* Follows the request for TLS. */
void
stream_start_tls(Stream *stream)
{
	static SSL_CTX *context;
	char answer;

	stream_read(stream, &answer, 1);
	if (answer != 'S')
		die("the server refuses TLS");
	if (context == NULL)
		context = SSL_CTX_new(TLS_client_method());
	if ((stream->ssl = SSL_new(context)) == NULL)
		die("could not set up TLS");
	SSL_set_fd(stream->ssl, stream->fd);
	SSL_set_read_ahead(stream->ssl, 1);
	if (SSL_connect(stream->ssl) != 1)
		die("the TLS handshake failed");
}

void
stream_close(Stream *stream)
{
	SSL_free(stream->ssl);
	close(stream->fd);
}

void
stream_write(Stream *stream, const char *data, size_t length)
{
	while (length > 0)
	{
		ssize_t count = stream->ssl ? SSL_write(stream->ssl, data, (int) length)
									: send(stream->fd, data, length, MSG_NOSIGNAL);

		if (count <= 0)
			die("could not write to the server: %s", strerror(errno));
		data += count;
		length -= count;
	}
}

size_t
stream_read(Stream *stream, char *data, size_t room)
{
	ssize_t count =
		stream->ssl ? SSL_read(stream->ssl, data, (int) room) : recv(stream->fd, data, room, 0);

	if (count <= 0)
		die("the server closed a connection");
	return count;
}

/* Whether input is buffered where epoll cannot see it. */
bool
stream_has_more(const Stream *stream)
{
	return stream->ssl && SSL_has_pending(stream->ssl);
}
