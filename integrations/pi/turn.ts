/** What either mode is given to run. */

import type { ExtensionUIContext } from "@earendil-works/pi-coding-agent";
import type { Json } from "./child.ts";
import type { Reply } from "./reply.ts";

export interface Turn {
  /** dsh's, not Pi's. */
  sessionId: string;
  cwd: string;
  /** Text and image blocks, which Pi and the SDK server write alike. */
  content: Json[];
  /** Whether Pi shows earlier answers in this conversation. */
  continues: boolean;
  reply: Reply;
  /** Set by the user, or by the time limit. */
  signal: AbortSignal;
  /** Missing where Pi has no dialogs. */
  ui?: ExtensionUIContext;
  warn(message: string): void;
}
