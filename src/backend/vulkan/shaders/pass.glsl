// The records that describe a pass, as in pass_data.h.

layout(buffer_reference, buffer_reference_align = 16, std430) restrict readonly buffer Row {
  Address page;  // the one that holds this row's position
  int token;     // below zero: the token last sampled for slot -1 - token
  uint position;
  uint first_split;  // of a decode row's, which are consecutive
};

Row row_record(Address rows, uint row) { return Row(rows + row * 32); }

layout(buffer_reference, buffer_reference_align = 16, std430) restrict readonly buffer Output {
  Address token;        // where the host reads the result
  Address kept_logits;  // or 0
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

Output output_record(Address outputs, uint index) { return Output(outputs + index * 80); }
