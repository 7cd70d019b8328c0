import { Component, type ReactNode } from "react";
import { Button } from "../components/Button";
import { Notice } from "../components/Notice";

/** In place of a blank page. The likeliest cause is a control plane that was upgraded under an open tab. */
export class Crash extends Component<{ children: ReactNode }, { error?: Error }> {
  override state: { error?: Error } = {};

  static getDerivedStateFromError(error: Error): { error: Error } {
    return { error };
  }

  override render(): ReactNode {
    if (this.state.error === undefined) return this.props.children;
    return (
      <Notice tone="bad" title="This page cannot be shown">
        <p>{this.state.error.message}. Your pipelines are not affected.</p>
        <Button onClick={() => location.reload()}>Reload</Button>
      </Notice>
    );
  }
}
