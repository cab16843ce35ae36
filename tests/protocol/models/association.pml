/*
 * Association, as docs/channel.md gives it. A key is its generation, and a proof holds if both sides have the same.
 *
 * Every datagram ever sent may arrive at any later time, any number of times, or never. Either side may crash
 * between any two steps, and the controller stores its key whenever it likes. The faults stop at any point.
 *
 * Checked: the node never uses a key for two associations, and once the faults have stopped both sides end up in
 * the same association, whatever state they were left in.
 *
 * Each FAULT_ macro seeds a mistake that the search must find.
 */

/* Hellos and welcomes that may be drawn while there are faults. Recovery takes up to two more of each. */
#ifndef NONCES
#define NONCES 3
#endif
#define ROOM (NONCES + 3)

/* The network. Nonces count from 1, and an association is named by the controller's. */
byte hello_key[ROOM];		/* by the node's nonce */
byte welcome_key[ROOM];		/* by the controller's nonce */
byte welcome_answers[ROOM];
bool sealed[ROOM];
byte hellos, welcomes;
bool faults = true;

/* The node. */
byte node_disk, node_key;
byte asking;			/* the nonce of the hello that awaits a welcome */
byte node_association;
bool node_stored;
byte used;			/* a bit for each key that it has sealed under */

/* The controller. */
byte disk, key;
byte on_offer;			/* a bit for each welcome */
byte association;

bool ended;

#define IN_STEP (node_association && node_association == association && !asking)
#define OFFERED(w) (on_offer >> (w) & 1)

#ifdef FAULT_CANNOT_FOLLOW
#define ACCEPTS(h) (hello_key[h] == key)
#else
#define ACCEPTS(h) (hello_key[h] >= key)
#endif

#ifdef FAULT_SENDS_BEFORE_STORING
#define MAY_SEND true
#else
#define MAY_SEND node_stored
#endif

/* With no faults only the latest datagram is under way, and none is drawn until the last has had its answer. */
#define MAY_ARRIVE(h) (faults || h == asking)

proctype node()
{
end:	do
	/* It starts, is called, or has had no answer to its reports. */
	:: d_step {
		!asking && (!node_association || (node_stored && sealed[node_association])) &&
		(faults -> hellos < NONCES : !IN_STEP && !OFFERED(node_association) && hellos < ROOM - 1) ->
		hellos++;
		asking = hellos;
		hello_key[asking] = node_key
	}
	:: d_step { node_association && !node_stored -> node_disk = node_key; node_stored = true }
	:: d_step {
		node_association && !sealed[node_association] && MAY_SEND ->
		assert(!(used >> welcome_key[node_association] & 1));
		used = used | 1 << welcome_key[node_association];
		sealed[node_association] = true
	}
	:: d_step { faults -> node_key = node_disk; asking = 0; node_association = 0; node_stored = false }
	od
}

/* What the datagrams with nonce n do when they arrive. */
proctype network(byte n)
{
	byte w;

end:	do
	/* ControlChannel._greet. A hello that has a welcome on offer gets the same again, which is in the network already. */
	:: d_step {
		n <= hellos && MAY_ARRIVE(n) && ACCEPTS(n) && welcomes < (faults -> NONCES : ROOM - 1) &&
		!(hello_key[n] == key && w && OFFERED(w)) ->
		on_offer = (hello_key[n] == key -> on_offer : 0);
		key = hello_key[n];
		welcomes++;
		w = welcomes;
		welcome_key[w] = key;
		welcome_answers[w] = n;
		on_offer = on_offer | 1 << w;
#ifdef FAULT_MOVES_ON_HELLO
		key++
#endif
	}
	:: d_step {
		asking && welcome_answers[n] == asking && welcome_key[n] == node_key && (faults || OFFERED(n)) ->
		asking = 0;
		node_association = n;
		node_key++;
		node_stored = false
	}
	/* ControlChannel._open */
	:: d_step {
		sealed[n] && OFFERED(n) && (faults || n == node_association) ->
		association = n;
		key = welcome_key[n] + 1;
		on_offer = 0
	}
	od
}

init
{
	byte n;

	atomic {
		run node();
		for (n : 1 .. ROOM - 1) {
			run network(n)
		}
	}
	do
	:: d_step { disk != key -> disk = key }
	:: d_step { faults -> key = disk; on_offer = 0; association = 0 }
	/* Replayed hellos push a welcome out. */
	:: d_step { faults && on_offer -> on_offer = on_offer & (on_offer - 1) }
	:: d_step { faults -> faults = false }
	:: timeout -> break
	od;
	assert(IN_STEP && node_disk == disk);
	ended = true
}

ltl recovers { [] (!faults -> <> ended) }
