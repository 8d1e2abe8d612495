/*
 * offer.c
 *	  Passes a client's socket from a listener to a courier.
 *
 * A courier binds a datagram socket in the data directory, which only the server's own user
 * can write to, and listeners send their descriptors there with SCM_RIGHTS.  No other process
 * holds that socket.  So however a courier ends, the kernel closes the descriptors that were
 * still queued for it, and none keeps a connection open.
 */
#include "postgres.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "pgstat.h"

#include "courier/offer.h"

/* A message with room for one descriptor. */
typedef struct Envelope
{
	struct msghdr header;
	struct iovec content;
	union
	{
		size_t alignment;
		char data[CMSG_SPACE(sizeof(pgsocket))];
	} control;
} Envelope;

/* The courier's. */
static pgsocket receiver = PGINVALID_SOCKET;
static struct sockaddr_un receiver_address;

/* The path is relative, so it always fits.  Backups leave that directory out. */
static struct sockaddr_un
address_of(int office)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};

	snprintf(address.sun_path, sizeof(address.sun_path), PG_STAT_TMP_DIR "/fastnotify_courier.%d",
			 office);
	return address;
}

static void
envelope_init(Envelope *envelope, const Offer *offer)
{
	memset(envelope, 0, sizeof(Envelope));
	envelope->content.iov_base = unconstify(Offer *, offer);
	envelope->content.iov_len = sizeof(Offer);
	envelope->header.msg_iov = &envelope->content;
	envelope->header.msg_iovlen = 1;
	envelope->header.msg_control = envelope->control.data;
	envelope->header.msg_controllen = sizeof(envelope->control.data);
}

/* Sends a descriptor without blocking.  On failure, returns false with errno set. */
bool
offer_send(int office, const Offer *offer, pgsocket client)
{
	struct sockaddr_un address = address_of(office);
	pgsocket sender = socket(AF_UNIX, SOCK_DGRAM, 0);
	struct cmsghdr *rights;
	Envelope envelope;
	bool sent;
	int saved_errno;

	if (sender == PGINVALID_SOCKET)
		return false;

	envelope_init(&envelope, offer);
	envelope.header.msg_name = &address;
	envelope.header.msg_namelen = sizeof(address);
	rights = CMSG_FIRSTHDR(&envelope.header);
	rights->cmsg_level = SOL_SOCKET;
	rights->cmsg_type = SCM_RIGHTS;
	rights->cmsg_len = CMSG_LEN(sizeof(client));
	memcpy(CMSG_DATA(rights), &client, sizeof(client));

	sent = pg_set_noblock(sender) && sendmsg(sender, &envelope.header, 0) >= 0;
	saved_errno = errno;
	closesocket(sender);
	errno = saved_errno;
	return sent;
}

/* Starts taking offers for an office that the caller holds, or logs why not and returns false. */
bool
offers_open(int office)
{
	receiver_address = address_of(office);

	/* A crash leaves the file behind. */
	(void) unlink(receiver_address.sun_path);

	receiver = socket(AF_UNIX, SOCK_DGRAM, 0);
	if (receiver != PGINVALID_SOCKET && pg_set_noblock(receiver) &&
		bind(receiver, (struct sockaddr *) &receiver_address, sizeof(receiver_address)) == 0)
		return true;

	ereport(LOG, (errcode_for_file_access(),
				  errmsg("could not create socket \"%s\" for a fastnotify courier: %m",
						 receiver_address.sun_path),
				  errdetail("Listeners write their own notifications."),
				  errhint("To do without couriers, set \"%s\" to 0.", "fastnotify.couriers")));
	return false;
}

/*
 * Takes the next offer, or returns false if there is none.  "client" is invalid if the
 * kernel could not give us the descriptor.
 */
bool
offer_receive(Offer *offer, pgsocket *client)
{
	struct cmsghdr *rights;
	Envelope envelope;
	ssize_t length;

	do
	{
		envelope_init(&envelope, offer);
		length = recvmsg(receiver, &envelope.header, 0);
	} while (length < 0 && errno == EINTR);

	if (length < 0 && (errno == EAGAIN || errno == EWOULDBLOCK))
		return false;
	if (length < 0)
		ereport(ERROR,
				(errcode_for_socket_access(),
				 errmsg("could not receive from socket \"%s\": %m", receiver_address.sun_path)));
	if (length != sizeof(Offer))
		ereport(ERROR, (errcode(ERRCODE_PROTOCOL_VIOLATION),
						errmsg("invalid message on socket \"%s\"", receiver_address.sun_path)));

	rights = CMSG_FIRSTHDR(&envelope.header);
	*client = PGINVALID_SOCKET;
	if (rights != NULL && rights->cmsg_level == SOL_SOCKET && rights->cmsg_type == SCM_RIGHTS &&
		rights->cmsg_len == CMSG_LEN(sizeof(pgsocket)))
		memcpy(client, CMSG_DATA(rights), sizeof(pgsocket));
	return true;
}

/* Stops taking offers, and discards those that are queued.  Cannot fail. */
void
offers_close(void)
{
	if (receiver == PGINVALID_SOCKET)
		return;
	(void) unlink(receiver_address.sun_path);
	closesocket(receiver);
	receiver = PGINVALID_SOCKET;
}
