/*
 * Rekeying, as domain.transitions, control.rejoining and control.fleet do it. A partition cuts nodes 0
 * and 1 off from the rest at any point, and heals. The controller may restart.
 *
 * Checked in every state:
 *   - nodes that the controller has not given up on accept each other's sending epoch;
 *   - so do the two that were cut off together, also while they climb back.
 * And every run ends with all nodes on the last epoch.
 *
 * The assumptions about time:
 *   - Patience outlasts loss: only a node that is cut off is excused. In particular, once one of the two is heard
 *     again, the other is heard before the controller stops waiting for it.
 *   - If the partition heals with one of the two excused before the controller has missed the other, nothing tells
 *     that from one dead node. The two are then promised only that they converge.
 *
 * With ONE_BY_ONE, each node is instead cut off at a time of its own, and all come back at once.
 *
 * With ROUTED, nodes 0 and 2 are the routers at the ends of the link that breaks, and node 1 lies behind node 0. The
 * far side has a route to the controller only while each router accepts the other's hellos. ROUTED has a bit for each
 * router that a legacy rule names. The hellos of any other travel in its sending epoch.
 *
 * Each FAULT_ macro seeds a mistake that the search must find.
 */

#ifndef NODES
#define NODES 3
#endif
#ifndef REKEYS
#define REKEYS 3
#endif
#ifndef RESTARTS
#define RESTARTS 0
#endif
#ifndef POLICIES
#define POLICIES 0
#endif
#ifndef PARTITIONS
#define PARTITIONS 1
#endif

/* A bundle in decimal digits: 1 if it has the present serial; older epoch; newer epoch; sending epoch. 0 is none. */
#define PRESENT 1000
#define BUNDLE(older, newer, sending) (PRESENT + 100 * (older) + 10 * (newer) + (sending))
#define OLDER(b) ((b) / 100 % 10)
#define NEWER(b) ((b) / 10 % 10)
#define SENDING(b) ((b) % 10)
#define SAME(b) (PRESENT + (b) % PRESENT)
#define HAS(b, epoch) (OLDER(b) == (epoch) || NEWER(b) == (epoch))

#if NODES == 3
#define ALL(test, x, y) (test(0, x, y) && test(1, x, y) && test(2, x, y))
#else
#define ALL(test, x, y) (test(0, x, y) && test(1, x, y) && test(2, x, y) && test(3, x, y))
#endif

/* The nodes and the network. The channel loses messages but keeps their order, and the last one is repeated. */
short held[NODES] = BUNDLE(1, 1, 1);
short late_offer[NODES];	/* overtaken or withdrawn, but still on its way */
short late_report[NODES];
bool loaded[NODES];		/* the present offer */
bool cut[NODES];

/* The controller. */
short live = BUNDLE(1, 1, 1);
short report[NODES] = BUNDLE(1, 1, 1);
short offer[NODES];
bool fresh[NODES] = true;
bool excused[NODES];
bool associated[NODES] = true;

/* For the properties. */
bool given_up[NODES];
bool promised = true;
bool ended;
byte restarts, policies, partitions;

hidden byte j, k;

/* Fleet.is_current. Waiting for the offer would make up for changing it, so that fault goes without. */
#ifdef FAULT_CHANGES_ITS_OFFER
#define CURRENT(i) (fresh[i] && report[i] == live)
#else
#define CURRENT(i) (fresh[i] && report[i] == live && !offer[i])
#endif

/* Crowd. A node may hold what it reported, or what is on offer to it. */
#define OFFERED(i) (offer[i] -> offer[i] : report[i])
#define BRIDGES(b, old, new) (!HAS(b, old) || HAS(b, new))
#define IS_KNOWN(i, x, y) (excused[i] || fresh[i])
#define IS_NOT(i, b, y) (excused[i] || (fresh[i] && SAME(report[i]) != b && SAME(OFFERED(i)) != b))
#define FOLLOWS(i, old, new) (excused[i] || (fresh[i] && BRIDGES(report[i], old, new) && BRIDGES(OFFERED(i), old, new)))
#define COMPLETE ALL(IS_KNOWN, 0, 0)
#define MAY_HOLD(b) (!ALL(IS_NOT, b, 0))
#define MAY_MOVE(old, new) ALL(FOLLOWS, old, new)

/* rejoining.next_share, as an expression so that a guard can use it. Epochs here are too few to wrap on the wire. */
#define OWN(b) SENDING(b)
#define GOAL SENDING(live)
#define HALF_DONE(b) (OWN(b) < NEWER(b) && NEWER(b) < GOAL)
#define SENDING_WITH(b, epoch) BUNDLE(OLDER(b), NEWER(b), epoch)
#define NEXT_SHARE(b) \
	(OLDER(b) != OWN(b) && !HAS(live, OLDER(b)) && MAY_HOLD(SENDING_WITH(b, OLDER(b))) -> SAME(b) : \
	(OWN(b) == GOAL -> live : \
	(HALF_DONE(b) && !COMPLETE -> SAME(b) : \
	(HALF_DONE(b) && MAY_HOLD(SENDING_WITH(b, NEWER(b))) -> SENDING_WITH(b, NEWER(b)) : \
	BUNDLE(OWN(b), GOAL, (NEWER(b) == GOAL && MAY_MOVE(OWN(b), GOAL) -> GOAL : OWN(b)))))))

/* Fleet._wanted. Rejoining would make up for a step that is taken early, so those faults go without it. */
#if defined(FAULT_STRAGGLERS_JUMP) || defined(FAULT_EARLY_SWITCH) || defined(FAULT_EARLY_RETIREMENT)
#define WANTED(i) live
#elif defined(FAULT_CHANGES_ITS_OFFER)
#define WANTED(i) NEXT_SHARE(report[i])
#else
#define WANTED(i) (offer[i] -> SAME(offer[i]) : NEXT_SHARE(report[i]))
#endif
#define OWES(i) (!fresh[i] || offer[i] || WANTED(i) != report[i])

/* Fleet.lagging */
#if defined(FAULT_EARLY_SWITCH)
#define IS_READY(i, x, y) (excused[i] || CURRENT(i) || GOAL != NEWER(live))
#elif defined(FAULT_EARLY_RETIREMENT)
#define IS_READY(i, x, y) (excused[i] || CURRENT(i) || GOAL == NEWER(live))
#else
#define IS_READY(i, x, y) (excused[i] || CURRENT(i))
#endif

#define HOLDS(i, bundle, y) (held[i] == bundle)

inline check()
{
	for (j : 0 .. NODES - 1) {
		for (k : 0 .. NODES - 1) {
			assert(given_up[j] || given_up[k] || HAS(held[j], SENDING(held[k])))
		}
	}
	assert(!promised || (HAS(held[0], SENDING(held[1])) && HAS(held[1], SENDING(held[0]))))
}

/* No more pieces of the offer will be sent, but those that were may yet arrive. */
inline withdraw(n)
{
	late_offer[n] = (offer[n] >= PRESENT && !loaded[n] && !cut[n] -> offer[n] : late_offer[n])
}

/* The association is gone, and what the node holds is unknown. */
inline forget(n)
{
	withdraw(n);
	offer[n] = 0;
	late_report[n] = 0;
	loaded[n] = false;
	fresh[n] = false;
	associated[n] = false
}

inline publish(bundle)
{
	live = bundle;
	for (j : 0 .. NODES - 1) {
		withdraw(j);
		held[j] = held[j] % PRESENT;
		report[j] = report[j] % PRESENT;
		offer[j] = offer[j] % PRESENT;
		late_offer[j] = late_offer[j] % PRESENT;
		late_report[j] = late_report[j] % PRESENT
	}
	skip
}

/* A node refuses a bundle that tells it to keep an epoch which it has dropped since it last reported. */
#define CAN_FILL(bundle, epoch) (HAS(held[i], epoch) || HAS(live, epoch) || (bundle < PRESENT && epoch > NEWER(held[i])))

inline load(bundle)
{
	late_report[i] = (associated[i] && held[i] != report[i] -> held[i] : 0);
	held[i] = (CAN_FILL(bundle, OLDER(bundle)) && CAN_FILL(bundle, NEWER(bundle)) -> bundle : held[i]);
	late_offer[i] = 0;
	check()
}

/* Fleet.hear */
inline hear(bundle)
{
#if defined(FAULT_WAITS_ONLY_FOR_OLD_SENDERS)
	if :: !fresh[i] && SENDING(bundle) != GOAL ->
#elif defined(FAULT_WAITS_ONLY_AFTER_EXCUSED)
	if :: excused[i] ->
#else
	if :: !fresh[i] || excused[i] ->
#endif
		for (j : 0 .. NODES - 1) {
			if
			:: excused[j] && (HAS(report[j], OLDER(bundle)) || HAS(report[j], NEWER(bundle))) ->
				excused[j] = false;
				fresh[j] = false
			:: else
			fi
		}
	:: else
	fi;
	report[i] = bundle;
	fresh[i] = true;
	excused[i] = false;
	late_report[i] = 0;
	given_up[i] = given_up[i] && !CURRENT(i);
	check()
}

/* One node, and the controller's dealings with it. */
proctype peer(byte i)
{
end:	do
	/* Fleet._serve */
	:: d_step {
		!cut[i] && fresh[i] && WANTED(i) != (offer[i] -> offer[i] : report[i]) ->
		withdraw(i);
		offer[i] = WANTED(i);
		loaded[i] = false
	}
	:: d_step { !cut[i] && offer[i] >= PRESENT && !loaded[i] -> load(offer[i]); loaded[i] = true }
	:: d_step { late_offer[i] -> load(late_offer[i]) }
	:: d_step { late_report[i] -> hear(late_report[i]) }
	:: d_step {
		!cut[i] && (!fresh[i] || excused[i] || held[i] != report[i] || loaded[i]) ->
		/* A new association ends the transfers of the old one. */
		late_offer[i] = (associated[i] -> late_offer[i] : 0);
		associated[i] = true;
		offer[i] = (loaded[i] -> 0 : offer[i]);
		loaded[i] = false;
		hear(held[i])
	}
#ifndef FAULT_TRUSTS_OLD_REPORTS
	/* It is missed. */
	:: d_step { cut[i] && fresh[i] && OWES(i) -> forget(i) }
	:: d_step { cut[i] && !excused[i] && !fresh[i] -> excused[i] = true; given_up[i] = true }
#else
	:: d_step { cut[i] && !excused[i] && OWES(i) -> excused[i] = true; given_up[i] = true }
#endif
	od
}

#define MISSED(i) (excused[i] || !fresh[i])

#ifdef ROUTED
#define HEARS(from, to) ((ROUTED >> (from) & 1) || HAS(held[to], SENDING(held[from])))
#define HAS_ROUTE (HEARS(0, 2) && HEARS(2, 0))
#else
#define HAS_ROUTE true
#endif

inline cut_off(n)
{
	cut[n] = true;
	late_offer[n] = 0;
	late_report[n] = 0
}

init
{
	atomic {
		run peer(0); run peer(1); run peer(2);
#if NODES == 4
		run peer(3)
#endif
	}
	do
	/* transitions.request_rekey, which waits for nobody */
	:: d_step { OLDER(live) == NEWER(live) && GOAL <= REKEYS -> publish(BUNDLE(GOAL, GOAL + 1, GOAL)) }
	/* transitions.advance: switch; retire; or retire and learn, if a rekey is queued */
	:: d_step { GOAL != NEWER(live) && ALL(IS_READY, 0, 0) -> publish(BUNDLE(GOAL, GOAL + 1, GOAL + 1)) }
	:: d_step { GOAL != OLDER(live) && ALL(IS_READY, 0, 0) -> publish(BUNDLE(GOAL, GOAL, GOAL)) }
	:: d_step {
		GOAL != OLDER(live) && ALL(IS_READY, 0, 0) && GOAL <= REKEYS ->
		publish(BUNDLE(GOAL, GOAL + 1, GOAL))
	}
	/* transitions.update, or a rekey of the control keys: another serial with the same epochs */
	:: d_step { policies < POLICIES -> policies++; publish(live) }
	/* The status file keeps who was excused, and what each last reported. */
	:: d_step {
		restarts < RESTARTS ->
		restarts++;
		for (j : 0 .. NODES - 1) {
			forget(j)
		}
		skip
	}
#ifdef ONE_BY_ONE
	:: d_step { partitions < NODES -> promised = false; cut_off(partitions); partitions++ }
#else
	:: d_step { !cut[0] && partitions < PARTITIONS -> cut_off(0); cut_off(1); partitions++ }
#endif
#ifdef ROUTED
	/* The adjacency times out on a link that works. */
	:: d_step { !cut[0] && !HAS_ROUTE -> cut_off(0); cut_off(1) }
#endif
	:: d_step {
		(cut[0] || cut[1] || cut[2]) && HAS_ROUTE ->
		promised = promised && ((!excused[0] && !excused[1]) || (MISSED(0) && MISSED(1)));
		for (j : 0 .. NODES - 1) {
			cut[j] = false
		}
		skip
	}
	:: timeout -> break
	od;
	assert(HAS_ROUTE);
	assert(live == BUNDLE(REKEYS + 1, REKEYS + 1, REKEYS + 1) && ALL(HOLDS, live, 0));
	ended = true
}

ltl converges { <> ended }
