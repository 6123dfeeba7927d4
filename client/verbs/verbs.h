/* A new verb is a file here, its line below, and an entry in the table of verbs.c. */
#pragma once

#include "client/cli/options.h"

extern const Verb verbs[]; /* the last has no name */

int verb_capture(Options *o);
int verb_report(Options *o);
int verb_diff(Options *o);
int verb_changes(Options *o);
int verb_top(Options *o);
int verb_stacks(Options *o);
int verb_status(Options *o);
int verb_doctor(Options *o);
int verb_list(Options *o);
int verb_events(Options *o);
int verb_trigger(Options *o);
int verb_rotate(Options *o);
int verb_vacuum(Options *o);
int verb_verify(Options *o);
int verb_push(Options *o);
int verb_import(Options *o);
int verb_dump(Options *o);
int verb_pack(Options *o);
