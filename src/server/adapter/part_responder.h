// For protocols whose reply is a list of parts, and whose stream opens, extends and closes each in turn.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/json/writer.h"
#include "server/serving/generation.h"

namespace scoria::server {

struct Part {
  enum class Kind { reasoning, text, call };

  Kind kind;
  std::string id;    // unique, and without a prefix
  std::string name;  // of a call's tool
  std::string text;  // so far; of a call, its arguments
  bool is_open = true;
  bool is_cut = false;  // by the limit on tokens
};

// Answers with one sequence.
class PartResponder : public Responder {
 public:
  void on_start() final;
  void on_event(int sequence, const Event& event) final;
  void on_finish() final;
  void on_failure(const Failure& failure) final;

 protected:
  PartResponder(Call call, bool stream) : call_(std::move(call)), stream_(stream) {}

  // The whole response, when it is not streamed.
  virtual void write_response(JsonWriter& json) const = 0;

  // A stream's events. Those of a part are about the last of parts(). A call's arguments come as one delta.
  virtual void send_start() = 0;
  virtual void send_part_start(const Part& part) = 0;
  virtual void send_delta(const Part& part, std::string_view delta) = 0;
  virtual void send_part_end(const Part& part) = 0;
  virtual void send_finish() = 0;
  virtual void send_failure(const Failure& failure) = 0;

  // An event is an object that begins with its type. Write its other members, and then send it.
  JsonWriter begin_event(std::string_view type);
  void send(JsonWriter& event);

  const std::vector<Part>& parts() const { return parts_; }
  // Once the reply has finished.
  const Outcome& outcome() const { return outcome_; }

 private:
  void extend(Part::Kind kind, std::string_view delta, std::string_view name = "");
  void close_part(bool is_cut);

  const Call call_;
  const bool stream_;
  std::vector<Part> parts_;
  Outcome outcome_;
  std::string event_;  // reused
};

}  // namespace scoria::server
