// The records that describe a pass, as in pass_data.h.

layout(buffer_reference, buffer_reference_align = 16, std430) restrict readonly buffer Row {
  Address pages[2];  // full and windowed: those that hold this row's position
  int token;         // below zero: the token last sampled for slot -1 - token
  uint position;
  uint first_splits[2];  // of a decode row's, which are consecutive; less the index of the first
  uint run;
  uint rotary[3];    // its position on each axis, for rotations
  Address inputs;    // or 0; this and the next are rows in host memory
  Address features;  // or 0
  uvec2 noise_key;   // this and the rest are for Softmax and Draw
  float temperature;
  float draw_temperature;
};

Row row_record(Address rows, uint row) { return Row(rows + row * 80); }

// The consecutive rows of one sequence, for recurrent layers.
layout(buffer_reference, buffer_reference_align = 16, std430) restrict readonly buffer Run {
  Address state_before;  // or 0 for zeros
  Address state_after;   // may be the same
  uint first_row;
  uint rows;
  uint first_chunk;
  uint firm_rows;  // that state_after follows, at least one; the others are drafts
};

Run run_record(Address runs, uint run) { return Run(runs + run * 32); }

// A state may be read and then written by one thread.
layout(buffer_reference, buffer_reference_align = 16) buffer StateQuad { vec4 value; };

layout(buffer_reference, buffer_reference_align = 16, std430) restrict readonly buffer Output {
  Address token;        // where the host reads the result
  Address kept_logits;  // or 0
  Address held_logits;  // or 0; where edited logits wait for their mask
  Address mask;         // or 0; if set, the logits come from there
  uvec2 noise_key;
  uint row;
  int uncounted_slot;  // whose last token the edits lack, or -1
  int feeds_slot;      // or -1
  float temperature;
  uint top_k;
  float top_p;
  float min_p;
  float repetition_penalty;
  float presence_penalty;
  float frequency_penalty;
  uint first_edit;
  uint edit_count;
};

Output output_record(Address outputs, uint index) { return Output(outputs + index * 96); }
