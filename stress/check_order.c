/*
 * check_order.c
 *	  Checks that one order of the transactions explains the whole round.
 *
 * Each fact "A comes before B" is an edge of a graph, and there is such an
 * order if the graph has no cycle.  The facts are: a reader got A and then B;
 * B read A's row; A had ended when B began to commit.  To keep the last kind
 * linear in number, each beginning of a commit is a node too: a moment.  A
 * moment leads to its transaction and to the next moment, and a transaction
 * leads to the first moment after its end.
 *
 * A durable subscription need not agree with other readers, so each is checked
 * by itself against the other two kinds of fact.
 */
#include "stress.h"

#include <stdlib.h>

typedef struct Edge
{
	size_t to;
	const char *reason;
} Edge;

typedef struct Node
{
	Edge *edges;
	size_t edge_count;
	size_t next_edge;
	bool on_path;
} Node;

/* The transactions, by index, and then the moments, in order. */
typedef struct Graph
{
	Node *nodes;
	size_t transactions;
} Graph;

static void
add_edge(const Graph *graph, size_t from, size_t to, const char *reason)
{
	Edge edge = {to, reason};

	APPEND(graph->nodes[from].edges, graph->nodes[from].edge_count, edge);
}

static void
add_stream(const Graph *graph, const Stream *stream)
{
	for (size_t i = 1; i < stream->count; i++)
	{
		uint32_t before = stream->deliveries[i - 1].transaction;
		uint32_t after = stream->deliveries[i].transaction;

		if (before != after)
			add_edge(graph, index_of(before), index_of(after), stream->name);
	}
}

static int
compare_beginnings(const void *left, const void *right)
{
	Tick a = transaction_at(*(const size_t *) left)->commit_begin;
	Tick b = transaction_at(*(const size_t *) right)->commit_begin;

	return (a > b) - (a < b);
}

static void
add_time_and_cause(const Graph *graph)
{
	size_t count = graph->transactions;
	size_t *by_beginning = allocate(count, sizeof(size_t));

	for (size_t i = 0; i < count; i++)
		by_beginning[i] = i;
	qsort(by_beginning, count, sizeof(size_t), compare_beginnings);

	for (size_t moment = 0; moment < count; moment++)
	{
		size_t index = by_beginning[moment];
		const Transaction *transaction = transaction_at(index);
		size_t later = moment + 1;

		if (later < count)
			add_edge(graph, count + moment, count + later, NULL);
		if (transaction->outcome == ABORTED)
			continue;
		add_edge(graph, count + moment, index, NULL);
		while (later < count &&
			   transaction_at(by_beginning[later])->commit_begin < transaction->commit_end)
			later++;
		if (later < count)
			add_edge(graph, index, count + later, "the clock");
		if (find_transaction(transaction->saw) != NULL)
			add_edge(graph, index_of(transaction->saw), index, "the baton");
	}
	free(by_beginning);
}

static _Noreturn void
report_cycle(const Graph *graph, size_t start)
{
	Script report = {0};
	size_t index = start;

	do
	{
		const Node *node = &graph->nodes[index];
		const Edge *edge = &node->edges[node->next_edge - 1];

		if (index < graph->transactions)
			add(&report, "\n  transaction %u precedes the next, by %s", transaction_at(index)->id,
				edge->reason);
		index = edge->to;
	} while (index != start);
	fflush(report.file);
	fail("reordered", "these form a cycle:%s", report.text);
}

/* Searches depth first.  The depth is at most twice MAX_TRANSACTIONS. */
static void
visit(const Graph *graph, size_t index)
{
	Node *node = &graph->nodes[index];

	if (node->on_path)
		report_cycle(graph, index);
	node->on_path = true;
	while (node->next_edge < node->edge_count)
		visit(graph, node->edges[node->next_edge++].to);
	node->on_path = false;
}

/* Checks the order of one durable stream or, given NULL, of all that are not durable. */
static void
check_one_order(const Stream *durable)
{
	size_t count = transaction_count();
	Graph graph = {allocate(2 * count, sizeof(Node)), count};

	for (const Stream *stream = all_streams(); stream != NULL; stream = stream->next)
	{
		if (durable != NULL ? stream == durable : !stream->is_durable)
			add_stream(&graph, stream);
	}
	add_time_and_cause(&graph);
	for (size_t i = 0; i < count; i++)
		visit(&graph, i);
	for (size_t i = 0; i < 2 * count; i++)
		free(graph.nodes[i].edges);
	free(graph.nodes);
}

void
check_order(void)
{
	check_one_order(NULL);
	for (const Stream *stream = all_streams(); stream != NULL; stream = stream->next)
	{
		if (stream->is_durable)
			check_one_order(stream);
	}
}
